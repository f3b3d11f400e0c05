"""From optimised IR to something that runs."""
