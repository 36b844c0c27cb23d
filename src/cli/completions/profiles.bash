
_gpurun_takes_profile() {
    local earlier=" ${COMP_WORDS[*]:1:COMP_CWORD-1} "
    case $earlier in
        *" -- "*) return 1 ;;
        *" -p " | *" --profile " | *" --profile = " | *" profile show ") return 0 ;;
        *) return 1 ;;
    esac
}

# Where no name fits, bash goes on to complete a path.
_gpurun_or_profiles() {
    if ! _gpurun_takes_profile; then
        _gpurun "$@"
        return
    fi
    local name quoted options=(--names)
    [[ ${COMP_WORDS[1]} != verify ]] || options+=(--no-project)
    COMPREPLY=()
    # A name comes from a file that anyone may have written, so it never meets compgen, which expands words.
    while IFS= read -r name; do
        printf -v quoted %q "$name"
        [[ $quoted != "$2"* ]] || COMPREPLY+=("$quoted")
    done < <(command gpurun profile list "${options[@]}" 2> /dev/null)
}
