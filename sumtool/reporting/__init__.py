"""The HTML report of runs and predictions, and sheets for blind human evaluation."""
