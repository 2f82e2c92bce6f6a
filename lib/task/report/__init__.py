"""`nmt report`: one web page about some runs. It needs no TensorFlow, and changes nothing in a run folder.

`stored_run` reads a folder. `tables`, `charts` and `sentences` make the page's parts from that, and `page` fills them
into `page.html`.
"""
