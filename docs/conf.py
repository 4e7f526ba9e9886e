import re

from docutils import nodes
from docutils.utils.math.latex2mathml import tex2mathml
from sphinx.addnodes import pending_xref

import kta

project = "kta"
release = kta.__version__
copyright = "the kta developers"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
]
html_theme = "furo"
html_title = f"kta {release}"
html_static_path = ["static"]
html_css_files = ["custom.css"]
html_math_renderer = "mathml"
default_role = "literal"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]
autodoc_typehints = "none"
autodoc_member_order = "bysource"
napoleon_use_ivar = True
sphinx_gallery_conf = {
    "examples_dirs": "../examples/gallery",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": 60,
    "capture_repr": (),
    "run_stale_examples": True,  # their output depends on kta, not only on their source
    "remove_config_comments": True,
}
PUBLIC_NAMES = {
    name: f"{module.__name__}.{name}" for module in (kta, kta.selection) for name in module.__all__
}


def quote_types(app, what, name, obj, options, lines):
    """Show types as literals: Sphinx would take the names in a shape for references."""
    for index, line in enumerate(lines):
        if match := re.fullmatch(r"(\s*:(?:type|vartype|rtype)\b[^:]*:) (.+)", line):
            lines[index] = f"{match[1]} ``{match[2].replace('`', '')}``"


def quote_attribute_names(app, what, name, obj, options, lines):
    """Keep a trailing underscore, which marks a link, and keep a list of names in one field."""
    for index, line in enumerate(lines):
        if match := re.fullmatch(r"(\s*:(?:ivar|vartype|param|type) )([^:]+)(:.*)", line):
            names = re.sub(r"\\?_\b", r"\\_", match[2]).replace(", ", "/")
            lines[index] = match[1] + names + match[3]


def render_math(translator, node):
    """Write MathML, which browsers display without a script from the network."""
    is_block = isinstance(node, nodes.math_block)
    translator.body.append(tex2mathml(node.astext(), as_block=is_block))
    raise nodes.SkipNode


def link_public_names(app, doctree):
    """Link inline code such as `CORAL` or `kta.plot.diagnosis` to the API reference."""
    for node in list(doctree.findall(nodes.literal)):
        text = node.astext()
        name = PUBLIC_NAMES.get(text, text.removesuffix("()"))
        if name.startswith("kta.") and isinstance(node.parent, nodes.paragraph):
            link = pending_xref("", refdomain="py", reftype="obj", reftarget=name)
            node.parent.replace(node, link)
            link.append(node)


def setup(app):
    app.connect("doctree-read", link_public_names)
    app.connect("autodoc-process-docstring", quote_types, priority=600)  # after napoleon
    app.connect("autodoc-process-docstring", quote_attribute_names, priority=600)
    app.add_html_math_renderer("mathml", (render_math, None), (render_math, None))
