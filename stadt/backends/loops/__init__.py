"""The loop IR: scalar statements over pointers, and the passes that make them fast. It knows no target."""
