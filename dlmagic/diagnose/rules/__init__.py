"""The rules. Every module in this folder and below it is imported, and `diagnose/rule.py` says how to write one."""
