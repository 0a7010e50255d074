"""Reports as files: HTML, Markdown, JUnit XML and CSV. Names from the model stay text in each."""
