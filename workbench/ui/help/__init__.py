"""Words explained: the glossary on hover, and the manual."""
