WITH RECURSIVE ${open_model}, ${stream}
