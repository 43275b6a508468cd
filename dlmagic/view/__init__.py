"""Shows a record, and analyses nothing: `sections` turn it into `nodes`, and `render` turns those into each output."""
