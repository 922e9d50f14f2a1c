"""Models: immutable, validated once, and ignorant of every solver."""
