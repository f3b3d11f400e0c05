"""Everything that emitted code imports. Nothing here knows the IR."""
