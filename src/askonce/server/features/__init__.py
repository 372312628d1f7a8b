"""A folder for each thing that the server does. `app.py` lists them, each after those that it uses."""
