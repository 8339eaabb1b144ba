"""`transform.auto` beside LightGBM and a plain request, over HTTP."""
