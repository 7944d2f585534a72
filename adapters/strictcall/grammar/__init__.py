"""Output types, the rules that they become, and the engines that turn rules into token masks."""
