"""What shows a derivative to its user: the source of each stage, `explain`, and `check_grad`."""
