"""Models, which are immutable, are validated once, and do not depend on any solver."""
