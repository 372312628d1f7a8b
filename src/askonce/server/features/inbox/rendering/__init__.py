"""An asker's content as HTML.

Two rules hold throughout. Every character that was sent is shown, or the text falls back to a plainer form
in which it is. And the work grows no faster than the input, whatever the input is.
"""
