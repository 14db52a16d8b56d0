"""Moving runs through files.

One run as a zip archive (`format`, `writing`, `reading`), any uploaded file (`importing`), and the entire
data folder as a tar file (`backup`, `restore`). `leftovers` clears up after any of them that was killed.
"""
