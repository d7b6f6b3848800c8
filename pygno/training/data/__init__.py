"""From a study's files to the batch of each training step."""
