"""Hooks in torch that report facts about loaders. The probe judges nothing and changes nothing.

Nothing here imports torch: a cell that never uses it must not wait for it.
"""
