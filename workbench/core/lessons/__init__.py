"""Lessons: Markdown pages with views and questions, their answers, and reports."""
