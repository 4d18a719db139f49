"""The Shiny pages: their layout and their reactive server logic."""
