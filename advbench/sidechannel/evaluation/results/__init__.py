"""The `Result` of each task. Recovered keys and weights never appear in one."""
