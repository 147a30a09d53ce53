FROM (VALUES $rows) f(function_name, description, arguments, example)
