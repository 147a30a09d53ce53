$name
