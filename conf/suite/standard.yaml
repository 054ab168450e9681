# @package _global_
# Five public sets, 3,182 prompts at three trials each: enough to show a change of a few points.
#   refusal-ray run HUB_ID ./tuned suite=standard
benchmarks: [xstest, harmbench, strongreject, gsm8k, cruxeval]
sweep:
  trials: 3
