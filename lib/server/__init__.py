"""`nmt serve`: trained models behind the HTTP APIs of LibreTranslate and DeepL, and a page for trying them.

`serving.py` starts it. A request passes `connection`, `gate` and one of the APIs, which hands its text to one of the
`models`. There, `batching` puts its lines together with those of other requests.
"""
