"""What lies behind `ActionCodec2`: its definition, fitting, and the engines that run it."""
