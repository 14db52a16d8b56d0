"""Admission: from the settings that a user sent to a run in the queue, or to a clear refusal.

`pipeline` has the stages in order. A new reason to refuse a run belongs in `checks`, unless the spec alone
shows it: then it belongs in `config`.
"""
