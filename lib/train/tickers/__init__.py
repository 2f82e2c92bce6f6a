"""The standard tickers, each of which does one job as training goes."""
