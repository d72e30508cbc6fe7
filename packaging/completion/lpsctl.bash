# shellcheck shell=bash
# Completion for lpsctl. Commands, options and choices are read from --help, so they match the program.

_lpsctl()
{
    local program=${1/#\~/$HOME} current=$2 previous=$3 commands command='' word words
    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}
    commands=$("$program" --help 2>/dev/null | sed -n 's/^  \([a-z][a-z]*\)  .*/\1/p')
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        [[ -z $command && $'\n'$commands$'\n' == *$'\n'"$word"$'\n'* ]] && command=$word
    done

    # The help of an option that takes a NAME ends in its choices: "a (default), b or c".
    words=$("$program" "${command:-sample}" --help 2>/dev/null |
        sed -n "s/^  ${previous//[^a-z-]/} NAME  *//p" |
        sed 's/.*: //; s/ (default)//; s/,\| or / /g')
    if [[ $current == -* ]]; then
        words=$("$program" ${command:+"$command"} --help 2>/dev/null |
            sed -n 's/^  \(--[a-z-]*\).*/\1/p')
    elif [[ -z $command$words && $previous != --socket ]]; then
        words=$commands
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _lpsctl lpsctl
