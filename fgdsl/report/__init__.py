"""What the user gets back: results, files, summaries and explanations."""
