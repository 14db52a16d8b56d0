"""Tasks and policies that users write, in the runner's tasks folder. Only child processes load them."""
