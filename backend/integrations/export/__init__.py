"""What leaves Rollboard to be used elsewhere: exported models and files of metrics.

For a model, this package holds the export's folder and state, its model card and the upload to the Hub.
Writing the weights needs torch, and is in `training`.
"""
