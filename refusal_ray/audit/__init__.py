"""Labels, review, and how well a judge agrees with labels and with other judges."""
