"""Running a model in its meanings: preparing programs, refining precision, and sharing the work out."""
