"""Parts that several pages use: widgets, charts, forms and navigation.

A part that only one page needs belongs in that page's folder.
"""
