"""Files to tidy tables to timelines. Nothing here uses TensorFlow."""
