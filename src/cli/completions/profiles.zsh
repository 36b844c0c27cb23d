_gpurun_profiles() {
    local -a expl names flags
    flags=(--names)
    [[ $words[1] != verify && $words[2] != verify ]] || flags+=(--no-project)
    names=(${(f)"$(command gpurun profile list $flags 2> /dev/null)"})
    _wanted profiles expl profile compadd -a names || _files
}

_gpurun_first_word() {
    _alternative 'subcommands:subcommand:_gpurun_commands' 'commands:command:_command_names -e'
}
