"""What is read from finished runs: scores, comparisons, reproductions and exports."""
