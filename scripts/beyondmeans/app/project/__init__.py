"""Access to project directories: config, data files and runs. Independent of Shiny."""
