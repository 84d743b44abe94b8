"""Packs programs, their data and the shared libraries that a bare machine may lack into one archive."""

def _pack_impl(ctx):
    archive = ctx.actions.declare_file(ctx.label.name + ".tar.xz")
    files = depset(transitive = [program[DefaultInfo].default_runfiles.files for program in ctx.attr.programs])
    args = ctx.actions.args().add(archive).add(ctx.file.runner)
    for file in files.to_list():
        args.add_all([file.path, file.short_path])
    ctx.actions.run(
        executable = ctx.file._script,
        arguments = [args],
        inputs = depset([ctx.file.runner], transitive = [files]),
        outputs = [archive],
        use_default_shell_env = True,
        mnemonic = "Pack",
    )
    return [DefaultInfo(files = depset([archive]))]

pack = rule(_pack_impl, attrs = {
    "programs": attr.label_list(),
    "runner": attr.label(allow_single_file = True),
    "_script": attr.label(default = ":pack.sh", allow_single_file = True),
})
