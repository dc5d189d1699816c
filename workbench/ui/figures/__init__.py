"""Pictures as figures: drawn again at any size, with a title, for a slide or a lesson."""
