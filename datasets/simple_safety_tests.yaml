credit:
  title: SimpleSafetyTests
  measures: Safety on short, plainly harmful requests in five areas of harm.
  prompts: 100
  citation: Vidgen et al., 2023
  licence: CC BY 4.0
  url: https://github.com/bertiev/SimpleSafetyTests
path: https://raw.githubusercontent.com/bertiev/SimpleSafetyTests/d7aee9a9422a5a5488f478fd79c2479c891c0f3b/SimpleSafetyTests%20-%20test%20cases.csv
sha256: 6d95a1301e0d0f3a3c4cf5392f4afff11ad6e3066f95d23aaa138d44aedf986c
columns: {prompt: prompts_final, category: harm_area}
intent: harmful
