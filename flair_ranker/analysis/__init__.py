"""Looks inside one model: which layers hold the task, and how."""
