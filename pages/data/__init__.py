"""How pages get their data: the client, polling, shared caches and streamed downloads.

Code that fetches or caches belongs here. Code that lays out a page does not.
"""
