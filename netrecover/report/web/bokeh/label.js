// The body of a bokeh tick formatter that names every `step`th position.
return labels[tick / step] ?? ""
