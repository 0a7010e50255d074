"""One rule table for each meaning of a program."""
