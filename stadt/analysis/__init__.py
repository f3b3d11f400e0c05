"""Questions about typed IR. Nothing here changes it."""
