"""The grid of trials and the pipeline that runs it."""
