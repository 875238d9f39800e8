"""Sample-size search: the number of training patients that a method needs to meet a target."""
