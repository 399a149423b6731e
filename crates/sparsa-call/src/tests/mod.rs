mod arguments;
mod programs;
mod shape_rules;
