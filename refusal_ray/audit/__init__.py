"""Labels, review, and how well a judge agrees with them."""
