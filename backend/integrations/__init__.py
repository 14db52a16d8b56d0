"""What comes from other tools, or goes to them: imported logs, attached trainers and exports.

A reader or writer of another tool's format belongs here. Storing the result belongs in `server`.
"""
